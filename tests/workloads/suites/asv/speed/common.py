import time


def nap(milliseconds):
    time.sleep(milliseconds / 1000)
