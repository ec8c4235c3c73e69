"""Vectors as a NumPy .npz archive."""

import zipfile
from typing import IO

import numpy as np

from graphemb.storage.sources import MAX_MATRIX_EXPANSION_RATIO, open_zip
from graphemb.storage.vectors.metadata import VectorMetadata
from graphemb.storage.vectors.records import (
    RowBlocks,
    StoredVectors,
    VectorHeader,
    make_stored_names,
)


def write_npz_vectors(file: IO[bytes], header: VectorHeader, blocks: RowBlocks) -> None:
    names, dim, metadata = header
    scalars = ({"kinds": names.kinds} if names.kinds else {}) | metadata.to_dict()
    arrays = {"names": np.array(names.array.to_pylist(), dtype=str)}
    arrays |= {key: np.array(value) for key, value in scalars.items()}
    with zipfile.ZipFile(file, "w") as archive:
        for key, array in arrays.items():
            with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                np.save(member, array)
        with archive.open("vectors.npy", "w", force_zip64=True) as member:
            layout = {"descr": "<f4", "fortran_order": False, "shape": (len(names.array), dim)}
            np.lib.format.write_array_header_1_0(member, layout)
            for _, rows in blocks:
                member.write(rows.numpy().astype("<f4", copy=False).tobytes())


def read_npz_vectors(file: IO[bytes]) -> StoredVectors:
    open_zip(file, "it", MAX_MATRIX_EXPANSION_RATIO).close()
    file.seek(0)
    with np.load(file) as archive:
        kinds = str(archive["kinds"]) if "kinds" in archive else ""
        fields = {key: archive[key].item() for key in VectorMetadata._fields if key in archive}
        names = make_stored_names(archive["names"].tolist(), kinds)
        return StoredVectors(names, archive["vectors"], VectorMetadata(**fields))
