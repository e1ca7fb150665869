"""Masks, 3D boxes and motions of single objects. This package measures, and changes no track."""
