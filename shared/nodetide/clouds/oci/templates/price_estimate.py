"""Estimates a price from an instance's OCPUs, memory and GPUs, as OCI bills them, to rank pools."""

from nodetide.clouds.oci.templates.hardware import Hardware

# Dollars an hour for an OCPU and for a GB, by a part of the shape's name.
_RATES = {
    ".Standard.A1.": (0.01, 0.0015),
    ".Standard.A2.": (0.014, 0.002),
    ".Standard.A4.": (0.0138, 0.0027),
    ".Standard.E2.": (0.03, 0.0),
    ".Standard.E3.": (0.025, 0.0015),
    ".Standard.E4.": (0.025, 0.0015),
    ".Standard2.": (0.0638, 0.0),
    ".Standard3.": (0.04, 0.0015),
    ".Optimized3.": (0.054, 0.0015),
    ".DenseIO": (0.08, 0.002),
}
_OTHER_RATES = (0.03, 0.002)
# A GPU's price covers the rest of its instance.
_PER_GPU = {
    ".GPU2.": 1.275,
    ".GPU3.": 2.95,
    ".GPU4.": 3.05,
    ".GPU.A10.": 2.0,
    ".GPU.A100": 4.0,
    ".GPU.L40S.": 3.5,
    ".GPU.MI300X.": 6.0,
}
_PER_OTHER_GPU = 10.0
_PREEMPTIBLE_SHARE = 0.5


def estimate_price(hardware: Hardware, preemptible: bool) -> float:
    shape = hardware.shape
    if hardware.gpus:
        rate = next((rate for part, rate in _PER_GPU.items() if part in shape), _PER_OTHER_GPU)
        price = hardware.gpus * rate
    else:
        ocpu, gib = next((rates for part, rates in _RATES.items() if part in shape), _OTHER_RATES)
        price = hardware.ocpus * ocpu + hardware.memory_gib * gib
    return round(price * (_PREEMPTIBLE_SHARE if preemptible else 1), 6)
