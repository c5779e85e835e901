"""--steer-placement: adds tightly packed nodes, and holds each for the pods planned for it."""
