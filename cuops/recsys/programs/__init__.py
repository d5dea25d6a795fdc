"""The operations under the recommender functions."""
