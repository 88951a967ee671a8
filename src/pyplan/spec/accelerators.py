"""The built-in data sheets. A bare name such as `H100` means the first row that starts with it."""

from pyplan.spec.hardware import GIB, Accelerator

# fmt: off
_SHEETS = (
    # name             family       memory         TFLOP/s              units  host  domain  GB/s in  Gb/s
    #                               GiB    GB/s    16-bit  fp8   fp32                        domain   network
    ("V100-SXM-32GB",  "volta",      31.7,  900,    125,      0,  15.7,   80,    8,    8,     150,      50),
    ("V100-SXM-16GB",  "volta",      15.7,  900,    125,      0,  15.7,   80,    8,    8,     150,      50),
    ("A100-SXM-80GB",  "ampere",     79.2, 2039,    312,      0,  19.5,  108,    8,    8,     300,     200),
    ("A100-SXM-40GB",  "ampere",     39.4, 1555,    312,      0,  19.5,  108,    8,    8,     300,     200),
    ("A100-PCIe-80GB", "ampere",     79.2, 1935,    312,      0,  19.5,  108,    8,    8,      32,      25),
    ("A100-PCIe-40GB", "ampere",     39.4, 1555,    312,      0,  19.5,  108,    8,    8,      32,      25),
    ("A800-SXM-80GB",  "ampere",     79.2, 2039,    312,      0,  19.5,  108,    8,    8,     200,     200),
    ("A10",            "ampere",     22.0,  600,    125,      0,  31.2,   72,    4,    4,      32,      25),
    ("A40",            "ampere",     44.3,  696,    150,      0,  37.4,   84,    8,    8,      32,      25),
    ("L4",             "ada",        22.0,  300,    121,    242,  30.3,   58,    8,    8,      32,    12.5),
    ("L40S",           "ada",        44.4,  864,    362,    733,  91.6,  142,    8,    8,      32,      50),
    ("RTX-4090",       "ada",        23.5, 1008,    165,    330,  82.6,  128,    8,    8,      16,    12.5),
    ("H100-SXM",       "hopper",     79.2, 3350,    989,   1979,  67.0,  132,    8,    8,     450,     400),
    ("H100-PCIe",      "hopper",     79.2, 2000,    756,   1513,  51.0,  114,    8,    8,      64,      50),
    ("H100-NVL",       "hopper",     93.1, 3900,    835,   1671,  60.0,  132,    8,    8,      64,      50),
    ("H800-SXM",       "hopper",     79.2, 3350,    989,   1979,  67.0,  132,    8,    8,     200,     400),
    ("H200-SXM",       "hopper",    139.8, 4800,    989,   1979,  67.0,  132,    8,    8,     450,     400),
    ("H20",            "hopper",     95.0, 4000,    148,    296,  44.0,   78,    8,    8,     450,     200),
    ("GH200",          "hopper",     94.5, 4000,    989,   1979,  67.0,  132,    4,    4,     450,     200),
    ("B200",           "blackwell", 178.3, 7700,   2250,   4500,  75.0,  148,    8,    8,     900,     400),
    ("B300",           "blackwell", 267.7, 7700,   2250,   4500,  75.0,  148,    8,    8,     900,     800),
    # Liquid cooling lets these draw more power than a B200, and so hold a higher clock.
    ("GB200",          "gb200",     184.0, 8000,   2500,   5000,  80.0,  152,    4,   72,     900,     400),
    ("GB300",          "gb300",     276.5, 8000,   2500,   5000,  80.0,  152,    4,   72,     900,     800),
    # One of the MI250X's two dies, which is what the driver shows as a device.
    ("MI250X",         "cdna",       64.0, 1638,    191,      0,  47.9,  110,    8,    8,     100,     100),
    ("MI300X",         "cdna",      192.0, 5300,   1307,   2615, 163.0,  304,    8,    8,     448,     400),
    ("MI325X",         "cdna",      256.0, 6000,   1307,   2615, 163.0,  304,    8,    8,     448,     400),
    ("MI355X",         "cdna",      288.0, 8000,   2500,   5000, 157.0,  256,    8,    8,     538,     400),
    ("Ascend-910B",    "ascend",     61.0, 1600,    313,      0,  82.0,   20,    8,    8,     196,     200),
)
# fmt: on

# By family. A user's own data sheet that is like no built-in one has none.
VENDORS = {family: {"cdna": "AMD", "ascend": "Huawei"}.get(family, "NVIDIA") for _, family, *_ in _SHEETS}

ACCELERATORS = {
    name: Accelerator(
        name=name,
        family=family,
        memory_bytes=gib * GIB,
        memory_bandwidth=memory_rate * 1e9,
        flops=half * 1e12,
        fp8_flops=fp8 * 1e12,
        fp32_flops=fp32 * 1e12,
        has_bf16=family != "volta",
        processors=units,
        devices_per_host=host,
        domain_devices=domain,
        interconnect_bandwidth=interconnect * 1e9,
        network_bandwidth=network * 1e9 / 8,
    )
    for name, family, gib, memory_rate, half, fp8, fp32, units, host, domain, interconnect, network in _SHEETS
}
