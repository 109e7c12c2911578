# Prints what the board is, and how much room each possible folder has, as NAME:LINE.
echo "machine:$(uname -m)"
echo "system:$(uname -sr)"
echo "model:$(cat /proc/device-tree/model 2>/dev/null | tr -d '\000')"
grep -s '' /proc/cpuinfo /proc/meminfo /sys/class/dmi/id/sys_vendor \
  /sys/devices/system/clocksource/clocksource0/available_clocksource \
  /sys/devices/system/cpu/cpu[0-9]*/cpufreq/cpuinfo_max_freq \
  /sys/devices/system/cpu/cpu[0-9]*/cpufreq/scaling_governor
for place in "${TMPDIR:-/tmp}" "$HOME" /dev/shm /var/tmp; do
  [ -w "$place" ] || continue
  set -- $(df -Pk "$place" | tail -n 1)
  echo "places:$4 $place"
done
