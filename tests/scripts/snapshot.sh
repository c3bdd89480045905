# shellcheck shell=bash

# snapshot CHECKOUT REPOSITORY: prints the URL of a new repository that holds the working tree. The same tree gives the
# same commit, so that cargo's checkouts do not pile up.
snapshot() (
  cd "$1" || exit
  repository=$2
  rm -rf "$repository"
  git init --quiet --bare "$repository"
  git ls-files -z --cached --others --exclude-standard |
    git --git-dir="$repository" --work-tree=. update-index -z --add --remove --stdin
  export GIT_DIR=$repository GIT_{AUTHOR,COMMITTER}_{NAME=test,EMAIL=test@localhost,DATE=2000-01-01T00:00Z}
  git update-ref HEAD "$(git commit-tree --no-gpg-sign -m snapshot "$(git write-tree)")"
  echo "file://$repository"
)
