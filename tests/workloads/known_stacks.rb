# Spends its time in stacks that are known. The first argument says which.

module Shop
  class Worker
    def leaf(seed)
      i = 0
      (seed = (seed + i) & 0xffff; i += 1) while i < 20_000 # the hot line
      seed
    end

    def middle(seeds)
      seeds.each_with_index do |seed, _|
        leaf(seed) + 1 # its caller
      end
    end

    def self.outer
      new.middle([1, 2])
    end
  end
end

def chain
  Shop::Worker.outer while true
end

def threads
  Thread.new { chain }
  Thread.new { Fiber.new { chain }.resume }.join
end

def descend(depth)
  depth.zero? ? chain : descend(depth - 1) + 1
end

def deep
  descend(500)
end

def workers
  children = 2.times.map { fork { chain } }
  $stdin.read
  Process.kill(:KILL, *children)
  Process.waitall
end

def called_back
  Shop::Worker.new.leaf(1)
end

def callbacks
  require ARGV[1]
  Native.call_back(self) while true
end

def callbacks_through_c_methods
  require ARGV[1]
  Native.map([1, 2]) { called_back } while true
end

def junk
  require ARGV[1]
  Native.spoil_frames while true
end

# Each pair of methods has one number, and each calls a line that tells which number is running.
def churn
  (1..).each do |number|
    shop = Class.new
    Object.const_set("Class#{number}", shop)
    shop.class_eval(<<~CODE, "file#{number}.rb")
      def outer#{number} = inner#{number}
      def inner#{number} = #{number.even? ? "even" : "odd"}
    CODE
    shop.new.send("outer#{number}")
    Object.send(:remove_const, "Class#{number}")
    GC.start if (number % 16).zero?
    GC.compact if (number % 64).zero?
  end
end

def even = called_back
def odd = called_back

def garbage
  kept = Array.new(200_000) { Object.new }
  GC.start while kept
end

def brief
  stop = Process.clock_gettime(Process::CLOCK_MONOTONIC) + 0.2
  Shop::Worker.outer while Process.clock_gettime(Process::CLOCK_MONOTONIC) < stop
end

puts "ready"
$stdout.flush
send(ARGV[0])
