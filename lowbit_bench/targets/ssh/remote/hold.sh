# hold.sh PLACE OWNER: makes a private folder, prints its path, and removes it when the input ends,
# which it also does when the driver is killed. OWNER is 16 characters long.
cd "$1" || exit
prefix=.lowbit-bench-scratch.$(uname -n)
for old in "$prefix".????????????????.[0-9]*; do
  case $old in
    *."$2".*) rm -rf "$old" ;; # left by this owner's lost connection
    *) [ -O "$old" ] && ! [ -d "/proc/${old##*.}" ] && rm -rf "$old" ;; # left by a power cut
  esac
done
folder=$prefix.$2.$$
mkdir -m 700 "$folder" || exit
trap 'rm -rf "$folder"' EXIT
trap exit HUP INT PIPE TERM
echo "$PWD/$folder"
while read -r line; do :; done
