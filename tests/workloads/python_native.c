/* What python_stacks.py calls through ctypes, which releases the GIL. */
long native_spin(long seed);
long native_call_back(long (*callback)(long), long seed);

long native_spin(long seed)
{
	for (volatile int i = 0; i < 1000000; i++)
		seed = seed * 31 + i;
	return seed;
}

long native_call_back(long (*callback)(long), long seed)
{
	return callback(seed) + 1;
}
