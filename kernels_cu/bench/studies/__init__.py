"""Measurements that each answer one question of the performance page or of the course."""
