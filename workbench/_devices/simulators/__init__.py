"""The simulators of VeriSilicon's NPUs and AMD's DPU."""
