"""Predicts with the day-ahead blend of model format 1: three estimators around a seasonal profile."""
