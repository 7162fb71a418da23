#compdef cudaspy

local -a typed=("${(@Q)words[2,CURRENT]}") found
compset -P 1 '--[a-z-]##=' && typed[-1]=("${typed[-1]%%=*}" "${typed[-1]#*=}")
found=(${(f)"$(cudaspy complete -- "${typed[@]}" 2>/dev/null)"})
case $found[1] in
:files) _files ;;
:directories) _files -/ ;;
:program*)
    shift ${found[1]#* } words
    ((CURRENT -= ${found[1]#* }))
    _normal
    ;;
*) compadd -a found ;;
esac
