/* Has the sections and symbols of a NativeAOT program without EventPipe, to stand in for one. */
#include <stdio.h>
#include <time.h>

#define MANAGED(symbol) __asm__(symbol) __attribute__((section("__managedcode"), noinline))

int DotNetRuntimeDebugHeader;
static volatile long sink;

void spin(void) MANAGED("\"shop_Shop_Box_1<Int32>__Spin\"");
void pay(void) MANAGED("shop_Shop_Cart__Pay_d__2__MoveNext");
void start(void) MANAGED("shop__Module___StartupCodeMain");

void spin(void)
{
	for (int i = 0; i < 2000000; i++)
		sink += i;
}

void pay(void)
{
	spin();
	sink++;
}

void start(void)
{
	while (clock() < CLOCKS_PER_SEC / 3)
		pay();
}

int main(void)
{
	start();
	puts("done");
}
