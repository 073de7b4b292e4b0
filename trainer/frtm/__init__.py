"""Training FRTM's refiner."""
