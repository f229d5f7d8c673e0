/* NumPy's files, as the command reads them. */
#include "npy.h"

#include "fuzz.h"
#include "support/hash.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    contents file = as_contents(bytes, size);
    array values = {0};
    if (starts_with(&file, NPY_MAGIC) && succeeds(npy_read(&file, &values))) {
        require(array_bytes(&values) <= size, "the values were in the file");
        volatile uint64_t touched = frl_hash_bytes(0, values.data, array_bytes(&values));
        (void)touched;
    }
    free(values.data);
    free(file.bytes);
    return 0;
}
