# As interrupted.py.
SHORTEST_GAP = 2000

def read(clock)
  Process.clock_gettime(clock, :nanosecond)
end

def spin(length)
  lost = 0
  cpu = read(Process::CLOCK_THREAD_CPUTIME_ID)
  last = read(Process::CLOCK_MONOTONIC)
  finish = last + length
  while last < finish
    now = read(Process::CLOCK_MONOTONIC)
    lost += now - last if now - last > SHORTEST_GAP
    last = now
  end
  puts "lost #{lost} #{read(Process::CLOCK_THREAD_CPUTIME_ID) - cpu}"
end

def descend(depth, length)
  depth.zero? ? spin(length) : descend(depth - 1, length)
end

descend(28, Integer(ARGV[0]) * 10**9)
