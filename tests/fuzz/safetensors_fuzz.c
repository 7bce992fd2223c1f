/* The tensors of any file that is accepted must follow one another up to its end. The input is
 * tried as a whole file, and as the rest of a header whose data length is its first byte. */
#include <endian.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "lib/base/file.h"
#include "lib/store/safetensors.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void try_file(const void *start, size_t length, size_t zeros) {
    struct extent file = {memfd_create("fuzz", 0), 0, length + zeros};
    if (!file_write_all(file.fd, start, length) || ftruncate(file.fd, (off_t)file.size))
        abort();
    struct tensor_list list = {0};
    struct error err;
    if (safetensors_read(&file, 0, &list, &err))
        for (size_t i = 0; i < list.count; i++) {
            const struct tensor *tensor = &list.items[i];
            uint64_t end = i + 1 < list.count ? tensor[1].offset : file.size;
            if (tensor->offset > end || tensor->bytes != end - tensor->offset)
                abort();
        }
    tensor_list_release(&list);
    close(file.fd);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const char opening[] = "{\"a\":{\"dtype\":\"U8\",\"shape\":[2],\"data_offsets\":[0,2]";
    try_file(data, size, 0);
    if (!size)
        return 0;
    struct buf file = {0};
    uint64_t length = htole64(sizeof opening - 1 + size - 1);
    buf_add(&file, &length, sizeof length);
    buf_add_str(&file, opening);
    buf_add(&file, data + 1, size - 1);
    try_file(file.data, file.length, data[0]);
    buf_release(&file);
    return 0;
}
