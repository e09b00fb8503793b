"""C for a device, which prints a model's tensors as a log that `compare` reads."""

import textwrap

from tfemu.analysis.comparison.exposing import results
from tfemu.parsers.model import Model

_HEADER = """\
/* Prints tensors for `tfemu compare MODEL --dump LOG`. Define TFEMU_PRINT(text) to print another way. */
#pragma once
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#ifndef TFEMU_PRINT
#define TFEMU_PRINT(text) fputs(text, stdout)
#endif

static inline void tfemu_dump_tensor(int index, const void *data, size_t bytes) {{
    const uint8_t *at = (const uint8_t *)data;
    uint32_t low = 1, high = 0;
    char line[100];
    for (size_t i = 0; i < bytes; i++) {{
        low = (low + at[i]) % 65521;
        high = (high + low) % 65521;
    }}
    snprintf(line, sizeof line, "tensor_%d bytes=%lu adler=%08lx\\n", index, (unsigned long)bytes,
             (unsigned long)(high << 16 | low));
    TFEMU_PRINT(line);
    for (size_t i = 0; i < bytes; i++) {{
        int ends_line = i % 32 == 31 || i + 1 == bytes;
        snprintf(line + 3 * (i % 32), 4, "%02x%c", at[i], ends_line ? '\\n' : ' ');
        if (ends_line) TFEMU_PRINT(line);
    }}
}}

/* The index and the size in bytes of each input, and of each operator's result. */
static const struct {{ int index; size_t bytes; }} tfemu_tensors[] = {{
{rows}
}};
enum {{ tfemu_tensor_count = sizeof tfemu_tensors / sizeof *tfemu_tensors }};

#ifdef __cplusplus
/* Call this after Invoke(), on a MicroInterpreter that was made with preserve_all_tensors. */
template <typename Interpreter> void tfemu_dump_all(Interpreter &interpreter) {{
    for (const auto &each : tfemu_tensors) {{
        const auto *tensor = interpreter.GetTensor(each.index);
        if (tensor) tfemu_dump_tensor(each.index, tensor->data.data, each.bytes);
    }}
}}
#endif
"""


def dump_code(model: Model) -> str:
    """The model's shapes must be inferred. No text of the model's goes into the code."""
    main = model.subgraphs[0]
    written = (index for position in range(len(main.operators)) for index in results(main, position))
    tensors = {index: main.tensors[index] for index in (*main.inputs, *written)}
    rows = [f"{{{i},{t.size * t.dtype.itemsize}}}," for i, t in tensors.items() if not t.dtype.hasobject]
    return _HEADER.format(rows=textwrap.indent(textwrap.fill(" ".join(rows), 100), "    "))
