"""Time and memory of a run on two Dask workers over TLS, and whether it repeats a local run.

python benchmarks/dask_cluster.py RUN_DIRECTORY [--memory-limit 2GB]

RUN_DIRECTORY is a released local run, such as that of census_scale.py.
"""

import argparse
import os
import resource
import sys
import tempfile
from pathlib import Path

from census_scale import measure_command
from distributed import Client, LocalCluster, Security


def write_tls_settings(security, directory):
    """Write the certificate and key of `security`, and return Dask's variables that name them."""
    certificate_path, key_path = directory / "host.pem", directory / "host.key"
    certificate_path.write_text(security.tls_client_cert)
    key_path.write_text(security.tls_client_key)
    return {
        "DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION": "True",
        "DASK_DISTRIBUTED__COMM__TLS__CA_FILE": str(certificate_path),
        "DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT": str(certificate_path),
        "DASK_DISTRIBUTED__COMM__TLS__CLIENT__KEY": str(key_path),
    }


def read_checksums(run_directory):
    (path,) = (run_directory / "release").glob("*SUMS*")
    return path.read_text()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--memory-limit", default="2GB")
    options, security = parser.parse_args(), Security.temporary()
    existing = set(options.run.parent.iterdir())
    with (
        tempfile.TemporaryDirectory() as directory,
        LocalCluster(
            n_workers=2, threads_per_worker=1, memory_limit=options.memory_limit, protocol="tls",
            security=security, host="127.0.0.1", dashboard_address="127.0.0.1:0",
        ) as cluster,
        Client(cluster) as client,
    ):  # fmt: skip
        os.environ.update(write_tls_settings(security, Path(directory)))
        worker_pids = client.run(os.getpid)
        usage = measure_command(
            [sys.executable, "-m", "synthwright", "rerun", options.run, "--exact", "--set",
             f"operations.dask={cluster.scheduler_address}"],
            options.run,
        )  # fmt: skip
        peaks = client.run(lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024)
        print(f"Workers restarted: {client.run(os.getpid) != worker_pids}")
    print(f"Flow: {usage}")
    print("Workers:", ", ".join(f"{peak / 1e9:.2f} GB" for peak in peaks.values()))
    (repeat,) = (path for path in set(options.run.parent.iterdir()) - existing if path.is_dir())
    print(f"Same release: {read_checksums(repeat) == read_checksums(options.run)}")


if __name__ == "__main__":
    main()
