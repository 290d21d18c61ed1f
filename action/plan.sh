#!/usr/bin/env bash
# Runs `regatta plan`, and shows it in the job's summary and in one comment on the pull request.
set -euo pipefail

# A Compose file or a secret of regatta.yaml can read the environment, so the token leaves it.
unset token
token=$INPUT_TOKEN
unset INPUT_TOKEN

fail() {
  echo "::error::$1"
  exit 1
}

# Each line is a flag, and all that follows its first space is the value.
plan() {
  local arguments=(--exit-code --output markdown) flag value
  while read -r flag value; do
    if [[ $flag == *=* && $value ]]; then
      arguments+=("$flag $value")
    else
      arguments+=(${flag:+"$flag"} ${value:+"$value"})
    fi
  done <<<"${INPUT_ARGUMENTS//$'\r'/}"
  regatta plan "${arguments[@]}" -- "${INPUT_PATH:-.}" </dev/null
}

# request METHOD PATH [CURL_FLAG]... prints the status, and leaves the answer in a file.
# The token goes to standard input, because other processes can read a command line.
request() {
  curl --silent --show-error --max-time 60 --request "$1" --header @- \
    --header 'Accept: application/vnd.github+json' --header 'Content-Type: application/json' \
    --output "$work/answer" --write-out '%{http_code}' "${@:3}" "$GITHUB_API_URL/$2" \
    <<<"Authorization: Bearer $token" || true
}

must() {
  local code
  code=$(request "$@")
  case $code in
    2??) ;;
    403 | 404) fail "GitHub answered $code to $1 /$2. The token needs 'pull-requests: write', which it never has \
for a pull request from a fork. The plan is in the job's summary." ;;
    *) fail "GitHub answered $code to $1 /$2. The plan is in the job's summary." ;;
  esac
}

# Anyone can write the marker into a comment, so its author counts too.
# An app's token, such as the default one, may not ask who it is, and writes as a bot.
find_comment() {
  local login='' page=0
  if [[ $(request GET user --retry 3) == 200 ]]; then
    login=$(jq --raw-output .login "$work/answer")
  fi
  while true; do
    page=$((page + 1))
    must GET "$issues/$number/comments?per_page=100&page=$page" --retry 3
    id=$(jq --arg marker "$marker" --arg login "$login" '
      first(.[]
        | select(if $login == "" then .user.type == "Bot" else .user.login == $login end)
        | select(.body // "" | startswith($marker))
        | .id)' "$work/answer")
    if [[ $id || $(jq length "$work/answer") -lt 100 ]]; then
      return
    fi
  done
}

comment() {
  local id
  jq --null-input --arg marker "$marker" --rawfile text "$work/text" '{body: "\($marker)\n\($text)"}' >"$work/body"
  find_comment
  if [[ $id ]]; then
    must PATCH "$issues/comments/$id" --data-binary "@$work/body" --retry 3
  else
    # Not tried again, since the first attempt may have made the comment.
    must POST "$issues/$number/comments" --data-binary "@$work/body"
  fi
}

[[ $INPUT_NAME =~ ^[A-Za-z0-9._-]+$ ]] || fail "The input 'name' takes only letters, digits, dots, dashes and underscores."
marker="<!-- regatta: $INPUT_NAME -->"
issues=repos/$GITHUB_REPOSITORY/issues
number=$(jq '.pull_request.number // empty' "$GITHUB_EVENT_PATH")
commit=$(jq --raw-output '.pull_request.head.sha // env.GITHUB_SHA' "$GITHUB_EVENT_PATH")
work=$(mktemp -d "$RUNNER_TEMP/regatta.XXXXXX")
trap 'rm -rf "$work"' EXIT

status=0
plan >"$work/text" || status=$?
case $status in
  0) echo changes=false >>"$GITHUB_OUTPUT" ;;
  3) echo changes=true >>"$GITHUB_OUTPUT" && status=0 ;;
  # This replaces the plan of an earlier commit. The reason stays in the log, where GitHub masks its secrets.
  *) printf '\n**The plan failed.** The log says why.\n' >>"$work/text" ;;
esac
log=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/actions/runs/$GITHUB_RUN_ID
printf '\n<sub><code>%s</code> for %s · <a href="%s">log</a></sub>\n' "$INPUT_NAME" "$commit" "$log" >>"$work/text"

cat "$work/text" >>"$GITHUB_STEP_SUMMARY"
if [[ $number ]]; then
  comment
fi
exit "$status"
