"""The factor model: a Gaussian for rows that are too wide for a full covariance."""
