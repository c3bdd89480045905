# The rows of one goal of bench/gpu-goals. It reads the probes' figures, and then the JSON of `persica bench`.

function figure(value) { return sprintf("%.4g %s", value, row["unit"]) }

function verdict(ratio, times) {
    if (row["verified"] != "true") return "**wrong**"
    if (times == "-") return "-"
    return ratio >= times + 0 ? "met" : "**short**"
}

function print_row(name, theirs, times,    ratio) {
    ratio = row["unit"] == "us" ? theirs / row["value"] : row["value"] / theirs
    printf format, title, row["size"], figure(row["value"]), name, figure(theirs), sprintf("%.2f", ratio),
        times == "-" ? times : sprintf("%.2f", times), verdict(ratio, times)
}

!/^\{/ {
    probed[$1, $2, $3] = $4
    next
}

{
    count = split($0, words, /[{}":,]+/)
    for (i = 2; i < count; i += 2) row[words[i]] = words[i + 1]
    if (beside == "baseline") {
        print_row(row["baseline"], row["baseline_value"], goal)
        next
    }
    # The goal is set by the libraries that are installed, and by the bare kernels only if none is.
    rows = 0
    split("nvshmem nccl bare", names, " ")
    for (i = 1; i <= 3; i++) {
        if (!((names[i], beside, row["size"]) in probed)) continue
        print_row(names[i], probed[names[i], beside, row["size"]], names[i] == "bare" && rows ? "-" : goal)
        rows++
    }
    if (!rows) printf format, title, row["size"], figure(row["value"]), "nothing", "-", "-", "-", verdict(0, "-")
}
