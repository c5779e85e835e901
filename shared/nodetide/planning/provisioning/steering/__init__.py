"""--steer-placement: buys a tight packing, and keeps each new node for the pods planned for it."""
