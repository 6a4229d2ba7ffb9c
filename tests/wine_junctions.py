"""Wine 8 makes no junctions, so there a folder of hard links stands in for one. tests/wine.sh installs this."""

import _winapi
import os


def mirror(target, place):
    os.mkdir(place)
    for entry in os.scandir(target):
        link = mirror if entry.is_dir() else os.link
        link(entry.path, os.path.join(place, entry.name))


_winapi.CreateJunction = mirror
