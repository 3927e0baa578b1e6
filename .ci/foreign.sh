# Shared by test-arm and test-windows: another platform's Python, with kernlogit built into it.
# They need Debian or Ubuntu on x86-64, and micromamba.
set -euo pipefail
cd "$(dirname "$0")/.."
host_python=$1
shift

need_packages() {
    dpkg -s "$@" > /dev/null 2>&1 ||
        (apt-get update -qq && apt-get install -y -qq --no-install-recommends "$@") > /dev/null
}

# Arguments: the folder, its site-packages, conda's name for the platform, and pip's names.
need_python() {
    [ -e "$1/ready" ] && return
    micromamba create -q -y -p "$1" -c conda-forge --platform "$3" python=3.13
    "$host_python" -m pip install -q --no-compile --target "$2" --python-version 3.13 \
        --only-binary :all: $(printf -- '--platform %s ' "${@:4}") \
        numpy scipy threadpoolctl joblib psutil tqdm narwhals python-dateutil scikit-learn pandas tzdata \
        pytest pytest-timeout hypothesis mpmath colorama
    touch "$1/ready"
}
