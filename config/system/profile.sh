# The condor_* commands of the system's pyschedd pool. They come last, so as to hide none of HTCondor's.
case ":$PATH:" in
*:/var/lib/pyschedd/bin:*) ;;
*) PATH="$PATH:/var/lib/pyschedd/bin" ;;
esac
