# Credential and Chirp commands give HTCondor's attributes.
openssl req -x509 -newkey rsa:2048 -nodes -subj /DC=org/CN=sample/emailAddress=a@example.org -days 2 -keyout key -out cert 2>/dev/null
(umask 077 && cat cert key >proxy)
printf 'executable = /bin/true\nhold = true\nx509userproxy = proxy\nwant_io_proxy = true\nscitokens_file = token\nqueue\n' >job.sub
show condor_submit job.sub
condor_q -long | grep -iE '^(x509|wantio|scitokens)' | sed -E 's/(Expiration = )[0-9]+/\1TIME/'
