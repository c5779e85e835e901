"""The searches for the cheapest nodes to add. They work on arrays, by resources alone.

`first_fit` packs pods quickly, `cheapest_packing` tries many first fits, and `tight_packing`
improves on that for steered pods. `burst_mix` is for pods that the scheduler will place as it
likes.
"""
