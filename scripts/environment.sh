# Sourced with $root set: activates $root/.venv, with the project and the extras in $1 installed.
marker_path="$root/.venv/installed$1"
if ! cmp -s "$root/pyproject.toml" "$marker_path"; then
  echo "Installing Leafscope$1 into $root/.venv" >&2
  [ -x "$root/.venv/bin/pip" ] || "${PYTHON:-python3}" -m venv "$root/.venv"
  "$root/.venv/bin/pip" install --quiet --editable "$root$1" >&2
  cp "$root/pyproject.toml" "$marker_path"
fi
export PATH="$root/.venv/bin:$PATH"
