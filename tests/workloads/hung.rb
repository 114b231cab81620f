# Threads that wait for ever, each in a method that is named for the way in which it does.

HELD = Mutex.new
SLEEPER = Thread.new { sleep }

def on_lock = HELD.synchronize {}
def on_event = Mutex.new.then { |gate| gate.synchronize { ConditionVariable.new.wait(gate) } }
def on_queue = Queue.new.pop
def on_sleep = sleep(3600)
def on_timeout = loop { SLEEPER.join(0.05) }
def outer(name) = send(name)

HELD.lock
threads = %i[on_lock on_lock on_event on_queue on_sleep on_timeout].map do |name|
  Thread.new { outer(name) }
end
Thread.pass until threads.all?(&:stop?)
puts "ready"
$stdout.flush
sleep
