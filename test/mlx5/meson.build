# The mlx5 driver.
