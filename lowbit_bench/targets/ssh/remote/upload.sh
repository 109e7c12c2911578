# upload.sh FOLDER NAME SIZE [OLD...]: removes the old files and stores the input, whole or not at all.
cd "$1" || exit
name=$2 size=$3
shift 3
rm -f part "$@"
cat >part && [ $(wc -c <part) -eq "$size" ] && chmod 700 part && mv part "$name"
