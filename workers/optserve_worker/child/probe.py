"""Run as a program, it prints the devices' names and memory as JSON, or else why there are none."""

import json

from optserve import devices

if __name__ == "__main__":
    try:
        print(json.dumps([[each.name, each.memory] for each in devices.probe()]))
    except devices.DeviceError as error:
        print(json.dumps(str(error)))
