from app.importers.detect import read_report

REPORT = b"""
Device (0):
    print_device_info not implemented

Device (1):
    CUDA Driver Version              12020
    Device Name                      Example GPU 9000
    Global Memory Size               8589934592 bytes

Device (2):
    HSA Runtime Version              1.1
    Product Name
    Device Name                      gfx9999
    Vendor Name                      AMD
    Device Type                      GPU
    Cache
        L0                           16384
    Memory Pools
        Pool Global
            Size                     4294967296 bytes
            Allocatable              Yes
        Pool Group
            Size                     65536 bytes
            Allocatable              No
"""


def test_the_two_column_layout_gives_drivers_and_memory_but_no_flags():
    report = read_report(REPORT)
    assert [(x.product, x.type, x.stated) for x in report.devices] == [
        ("Example GPU 9000", "GPU", {"driverVersion": "12020", "memory": {"totalBytes": 2**33}}),
        ("gfx9999", "GPU", {"driverVersion": "1.1", "memory": {"totalBytes": 2**32}}),
    ]
    assert "Device 0 is left out" in report.warnings[0]


def test_a_size_that_is_cut_short_is_not_taken():
    assert "memory" not in read_report(REPORT.partition(b"934592")[0]).devices[0].stated
