/* The readers. Each adds its signatures to an empty model, and may leave constants pointing into
 * `bytes`, which lie at any address. An error may be returned, or left in the model's builder.
 *
 * A reader refuses only what is damaged. An operator that it cannot lower becomes an FRL_OP_CUSTOM
 * layer, with a REASON if the operator is known and only this use of it is not: a plug-in may claim
 * it, and otherwise creating a network lists all such layers at once. */
#ifndef FRL_FORMATS_FORMATS_H
#define FRL_FORMATS_FORMATS_H

#include "graph/model.h"

/* Whether the bytes begin as such a file does, even if it is cut short. */
bool frl_is_saved(const uint8_t *bytes, size_t size);
bool frl_is_tflite(const uint8_t *bytes, size_t size);
bool frl_is_onnx(const uint8_t *bytes, size_t size);
bool frl_is_tosa(const uint8_t *bytes, size_t size);
bool frl_is_armnn(const uint8_t *bytes, size_t size);

/* `options` may be NULL. */
frl_error *frl_read_saved(frl_model *model, const uint8_t *bytes, size_t size,
                          const frl_options *options);
frl_error *frl_read_tflite(frl_model *model, const uint8_t *bytes, size_t size,
                           const frl_options *options);
frl_error *frl_read_onnx(frl_model *model, const uint8_t *bytes, size_t size,
                         const frl_options *options);
frl_error *frl_read_tosa(frl_model *model, const uint8_t *bytes, size_t size,
                         const frl_options *options);
frl_error *frl_read_armnn(frl_model *model, const uint8_t *bytes, size_t size,
                          const frl_options *options);

#define FRL_LFS_MARK "version https://git-lfs"
#define FRL_LFS_POINTER "a Git LFS pointer; `git lfs pull` fetches the file itself"

/* What bytes in none of those formats are instead, such as "a picture"; or NULL. */
const char *frl_mistaken_for_model(const uint8_t *bytes, size_t size);

#endif
