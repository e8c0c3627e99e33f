"""The checkout is the package `trainmedic`, which pyproject.toml has no way to say. All else is there."""

from setuptools import find_packages, setup

FOLDERS = find_packages(include=["alerts*", "deploy*", "exporters*", "supervisord*"])

setup(package_dir={"trainmedic": "."}, packages=["trainmedic", *(f"trainmedic.{name}" for name in FOLDERS)])
