# shellcheck shell=bash
# The runner of the scripts in which each function named test_* is one check.

# choose_checks SCRIPT PATTERN: fills `checks` with those of SCRIPT whose names match.
choose_checks() {
  suite=${1##*/}
  mapfile -t checks < <(grep -o '^test_[a-z0-9_]*' "$1" | grep -E -- "$2")
  ((${#checks[@]})) || {
    echo "$suite: no check matches '$2'" >&2
    exit 2
  }
}

# run_checks FOLDER: runs each in a new folder there, and shows the output of those that fail.
run_checks() {
  local folder=$1 check started failed=0
  set +e
  for check in "${checks[@]}"; do
    started=$SECONDS
    mkdir "$folder/$check"
    # Not in a condition, where bash would ignore -e.
    (
      set -eE
      trap 'echo "line $LINENO: $BASH_COMMAND" >&2' ERR
      cd "$folder/$check"
      "$check"
    ) >"$folder/log" 2>&1
    # shellcheck disable=SC2181
    if (($? == 0)); then
      echo "ok      ${check#test_} ($((SECONDS - started)) s)"
    else
      echo "FAILED  ${check#test_}"
      tail -n 40 "$folder/log"
      failed=$((failed + 1))
    fi
  done
  echo "$suite: $((${#checks[@]} - failed)) passed, $failed failed, in $SECONDS s"
  ((failed == 0))
}
