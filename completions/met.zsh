#compdef met
# The tool's name, then that tool's own completion.
if ((CURRENT == 2)); then
  compadd -- ${${(k)commands[(I)met-*]}#met-}
else
  words=(met-$words[2] "${(@)words[3,-1]}")
  ((CURRENT--))
  _normal
fi
