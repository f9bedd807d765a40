"""Faults of the file libraries, one module each. A module can go when its cause is gone.

| Module | Library | Cause |
|---|---|---|
| `adios2` | ADIOS2 2.11 | It waits for ever, deaf to signals, for bytes or steps that never come. |
| `full_disk` | HDF5 and ADIOS2 under openpmd-api | They lose data or abort on a full disk. |
| `json_keys` | openpmd-api 0.17 | It reads stray memory where a JSON key is absent. |
| `openpmd` | openpmd-api 0.17 | Its threads, errors, checks of shapes and types, and clean-up. |
"""
