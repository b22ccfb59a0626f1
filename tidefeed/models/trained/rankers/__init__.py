"""Rankers that are trained on shown slates, and predict the rate of each action.

Only `networks` imports torch and only `boosting` imports LightGBM, so serving needs neither.
"""
