// Resolves every method of a .mibc with the runtime's own reflection, and prints a line for each:
// "GROUP<tab>TYPE<tab>METHOD<tab>WEIGHT". Usage: MibcReader FILE FOLDER...
using System;
using System.IO;
using System.Linq;
using System.Reflection;
using System.Runtime.Loader;

static class MibcReader
{
    const byte LoadDouble = 0x23, Pop = 0x26, LoadString = 0x72, LoadToken = 0xd0;

    static void Main(string[] arguments)
    {
        AssemblyLoadContext.Default.Resolving += (context, name) =>
            arguments.Skip(1).Select(folder => Path.Combine(folder, name.Name + ".dll"))
                .Where(File.Exists).Select(context.LoadFromAssemblyPath).FirstOrDefault();
        AppDomain.CurrentDomain.AssemblyResolve += (_, request) =>
            request.Name.StartsWith("System.Private.Canon") ? typeof(object).Assembly : null;
        Module module = Assembly.Load(File.ReadAllBytes(arguments[0])).ManifestModule;
        var groups = new BinaryReader(Code(module.GetMethod("AssemblyDictionary")));
        while (groups.BaseStream.Position < groups.BaseStream.Length) {
            string group = module.ResolveString(Operand(groups, LoadString));
            PrintGroup(module, group, new BinaryReader(Code(module.ResolveMethod(Operand(groups, LoadToken)))));
            groups.ReadByte();
        }
    }

    static Stream Code(MethodBase method) => new MemoryStream(method.GetMethodBody().GetILAsByteArray());

    static int Operand(BinaryReader code, byte opcode) =>
        code.ReadByte() == opcode ? code.ReadInt32() : throw new InvalidDataException();

    static void PrintGroup(Module module, string group, BinaryReader code)
    {
        while (code.BaseStream.Position < code.BaseStream.Length) {
            MethodBase method = module.ResolveMethod(Operand(code, LoadToken));
            double weight = 0;
            while (code.ReadByte() != Pop) {
                if (module.ResolveString(code.ReadInt32()) != "ExclusiveWeight" || code.ReadByte() != LoadDouble)
                    throw new InvalidDataException();
                weight = code.ReadDouble();
            }
            Console.WriteLine($"{group}\t{method.DeclaringType}\t{method}\t{weight}");
        }
    }
}
