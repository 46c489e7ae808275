#!/bin/sh
# Stands in for Slurm's commands, by the name that it is linked under. It runs no job.
# In $FAKE_SLURM, `scripts/ID` is what was submitted, and `states` has a line "JOB|STATE" per change.
cd "$FAKE_SLURM" || exit 1
case "${0##*/}" in
sbatch)
    if grep -q -- '--partition=nowhere' "$1"; then
        echo "sbatch: error: invalid partition specified: nowhere" >&2
        exit 1
    fi
    id=$(($(cat first_id) + $(ls scripts | wc -l)))
    last=$(sed -n 's/^#SBATCH --array=0-\([0-9]*\).*/\1/p' "$1")
    if [ "${last:-0}" -ge "$(cat max_array_size)" ]; then
        echo "sbatch: error: Invalid job array specification" >&2
        exit 1
    fi
    cp "$1" "scripts/$id"
    if [ -n "$last" ]; then seq -f "${id}_%g|PENDING" 0 "$last"; else echo "$id|PENDING"; fi >>states
    echo "Submitted batch job $id"
    ;;
sacct)
    echo "JobID|State"
    cat states
    ;;
scancel)
    for job; do echo "$job|CANCELLED"; done >>states
    ;;
scontrol)
    if [ "$1" = requeue ]; then echo "$2|REQUEUED" >>states; else echo "MaxArraySize = $(cat max_array_size)"; fi
    ;;
esac
