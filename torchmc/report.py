"""python -m torchmc.report FOLDER"""

import argparse
from pathlib import Path

from torchmc.app import command


def main() -> None:
    parser = argparse.ArgumentParser("python -m torchmc.report", description="Write FOLDER/report/index.html.")
    parser.add_argument("folder", type=Path, help="of a run, a sweep, an experiment or a log's evaluation")
    folder = parser.parse_args().folder
    with command.importing():
        from torchmc.app.reports import write_report

    with command.as_command():
        print(write_report(folder))


if __name__ == "__main__":
    main()
