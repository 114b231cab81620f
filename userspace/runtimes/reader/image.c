#include "runtimes/reader/image.h"

struct extent image_export(const struct runtime_image *image, const char *name)
{
	Elf64_Sym symbol;

	if (!elf_file_export(image->file, name, &symbol))
		return (struct extent){};
	return (struct extent){ image->bias + symbol.st_value,
				image->bias + symbol.st_value + symbol.st_size };
}
