#compdef dlaunchctl
local -a command=($words[2])
[[ $words[2] == kv ]] && command=($words[2,3])
if ((CURRENT == 2)); then
    compadd jobs status stacks history evict restart stop logs attach doctor kv barrier keygen
elif [[ $words[2] == kv ]] && ((CURRENT == 3)); then
    compadd set get add wait delete list
elif [[ $PREFIX == -* ]]; then
    compadd -- $($words[1] $command --help 2>/dev/null | grep -oE -- '--[a-z][a-z-]+')
else
    _files
fi
