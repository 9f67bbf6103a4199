"""Writes a changed copy of a llama GGUF file."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import gguf


@contextmanager
def copy_of(
    reader: gguf.GGUFReader, keys: dict[str, Any], target: Path
) -> Iterator[gguf.GGUFWriter]:
    """The copy has the reader's keys, with these values. The caller adds its tensors."""
    writer = gguf.GGUFWriter(target, "llama")
    for key, field in reader.fields.items():
        if not key.startswith("GGUF.") and key != "general.architecture":
            writer.add_key_value(key, keys[key], *field.types)
    yield writer
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
