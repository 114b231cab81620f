// Prints each CPU sample of a version 6 trace as TraceEvent reads it: "PID TID ROOT;...;LEAF".
using Microsoft.Diagnostics.Tracing.Etlx;

using var log = new TraceLog(TraceLog.CreateFromEventPipeDataFile(args[0]));
foreach (var sample in log.Events.Where(sample => sample.EventName == "cpu")) {
    var frames = new Stack<string>();
    for (var frame = sample.CallStack(); frame != null; frame = frame.Caller)
        frames.Push(frame.CodeAddress.FullMethodName);
    Console.WriteLine($"{sample.ProcessID} {sample.ThreadID} {string.Join(';', frames)}");
}
