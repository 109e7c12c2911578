# measure.sh FOLDER HELPER RUNNER FILE...: runs the runner on the input and the files. Prints the
# board's state before and after, each ended by a zero byte, and then the runner's answer.
state() {
  cpus=/sys/devices/system/cpu/cpu[0-9]*
  grep -s '' $cpus/cpufreq/scaling_cur_freq $cpus/cpufreq/scaling_max_freq \
    $cpus/cpufreq/scaling_governor /proc/loadavg /sys/class/thermal/thermal_zone*/temp \
    /sys/class/thermal/cooling_device*/type /sys/class/thermal/cooling_device*/cur_state
  pi=$(cat /sys/devices/platform/soc/soc:firmware/get_throttled || vcgencmd get_throttled)
  echo "throttled:${pi#throttled=}"
} 2>/dev/null

cd "$1" || exit
helper=$2 runner=$3
shift 3
ls "$@" >/dev/null && cat >request || exit

# The kernel holds this lock, for all users, and frees it however we end. Nothing under it waits
# for the network, so a driver that vanishes cannot block the board.
exec 9</proc/cpuinfo
env -i "./$helper" <&9 >/dev/null || exit
before=$(state)
cat request "$@" | env -i "./$runner" >answer || exit
after=$(state)
exec 9<&-

printf '%s\000' "$before" "$after"
cat answer && rm answer
