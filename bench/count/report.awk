# Makes the table of bench/count/run, from the programs' lines and the median sample of each case.

function row(what, figure, goal, is_met) {
  printf "| %-58s | %7s | %-12s | %-9s |\n", what, figure, goal, goal == "" ? "" : is_met ? "met" : "**short**"
}
function at_most(what, figure, goal) { row(what, sprintf("%.4g", figure), goal == "" ? "" : "at most " goal, figure <= goal) }
function instructions(name, what, goal, is_pure) {
  at_most(what, ours[name], goal)
  at_most("... and in libc", libraries[name], "")
  at_most("... allocations", allocations[name], is_pure ? 0 : "")
  # Past the first post, valgrind is so slow that the progress thread steps in, and the lock makes calls.
  if (is_pure) at_most("... system calls", calls[name], 0)
}

$1 == "sample" { ours[$2] = $4 / $3; libraries[$2] = $5 / $3; allocations[$2] = $6 / $3; calls[$2] = $7 / $3 }
$1 == "completions" { completions = $2 }
$1 ~ /_bandwidth$/ && $2 > best[$1] { best[$1] = $2 }

END {
  if (parts ~ /instructions/ && (allocations["control"] != 1 || calls["control"] != 1 || !ours["put"])) {
    print "count: callgrind did not see libpersica, or the control's one allocation and system call" >"/dev/stderr"
    exit 1
  }
  if (parts ~ /bandwidth/ && !(best["persica_bandwidth"] && best["perftest_bandwidth"])) {
    print "count: a bandwidth is missing from the log" >"/dev/stderr"
    exit 1
  }
  printf "| %-58s | %7s | %-12s | %-9s |\n|---|---|---|---|\n", "What", "Figure", "Goal", "Verdict"
  if (parts ~ /instructions/) {
    instructions("put", "Instructions from an 8-byte put to ibv_post_send", 150, 1)
    instructions("put_bytes", "The same for put_bytes", 150, 1)
    at_most("The same for a put of 20 bytes", ours["put_20"], "")
    at_most("The same for a put of 64 bytes", ours["put_64"], "")
    at_most("Completions for 32 streamed puts", completions, 1)
    instructions("chain_entry", "Instructions an entry to start a chain of 64 unlike rows", 40, 0)
    instructions("chain_row", "The same for 64 rows that make one block", 40, 0)
  }
  if (parts ~ /bandwidth/) {
    ratio = best["persica_bandwidth"] / best["perftest_bandwidth"]
    row("Bandwidth of 64 KiB puts, as a share of ib_write_bw's", sprintf("%.2f", ratio), "at least 0.9", ratio >= 0.9)
  }
}
