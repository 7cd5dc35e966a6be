package main

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/kauri/kauri/internal/security/auth"
)

func addLoginFlags(flags *pflag.FlagSet) {
	flags.Bool("tls", false, "connect with TLS; the other --tls flags imply it")
	flags.String("tls-ca", "", "trust the authorities in a PEM `FILE`, not the system's")
	flags.String("tls-cert", "", "show the certificate in a PEM `FILE`")
	flags.String("tls-key", "", "the PEM `FILE` with its key, if that is apart")
	flags.String("sasl-user", "", "log in as `NAME`")
	flags.String("sasl-password-file", "", "the `FILE` with that user's password")
	flags.String("sasl-mechanism", auth.SHA512.String(), "log in by `NAME`: "+strings.Join(auth.Mechanisms, ", "))
}

// loginOptions turns the TLS and SASL flags into a client's options.
func loginOptions(cmd *cobra.Command) (options []kgo.Opt, err error) {
	flag := func(name string) string { return cmd.Flag(name).Value.String() }
	files := auth.Files{Chain: flag("tls-cert"), Key: flag("tls-key"), Trust: flag("tls-ca")}
	user, passwordFile := flag("sasl-user"), flag("sasl-password-file")
	switch {
	case files.Key != "" && files.Chain == "":
		return nil, usageError(cmd, errors.New("--tls-key needs --tls-cert"))
	case (user == "") != (passwordFile == ""), user == "" && cmd.Flag("sasl-mechanism").Changed:
		return nil, usageError(cmd, errors.New("to log in, give both --sasl-user and --sasl-password-file"))
	case flag("tls") == "true" || files != auth.Files{}:
		config, err := files.Load()
		if err != nil {
			return nil, err
		}
		options = append(options, kgo.DialTLSConfig(config))
	}
	if user == "" {
		return options, nil
	}
	password, err := auth.ReadPasswordFile(passwordFile)
	if err != nil {
		return nil, fmt.Errorf("--sasl-password-file: %w", err)
	}
	mechanism, known := map[string]sasl.Mechanism{
		auth.Plain:           plain.Auth{User: user, Pass: password}.AsMechanism(),
		auth.SHA256.String(): scram.Auth{User: user, Pass: password}.AsSha256Mechanism(),
		auth.SHA512.String(): scram.Auth{User: user, Pass: password}.AsSha512Mechanism(),
	}[strings.ToUpper(flag("sasl-mechanism"))]
	if !known {
		return nil, fmt.Errorf("--sasl-mechanism must be one of %s", strings.Join(auth.Mechanisms, ", "))
	}
	return append(options, kgo.SASL(mechanism)), nil
}

// refusedLogin words a failure of TLS or SASL, and is nil for any other.
func refusedLogin(err error) error {
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	alert, _ := errors.AsType[*net.OpError](err)
	switch {
	case untrusted:
		return fmt.Errorf("cannot trust the broker (%s); give its authority with --tls-ca", err.Error())
	case alert != nil && alert.Op == "remote error":
		return fmt.Errorf("the broker refused the connection (%s); see --tls-cert", alert.Err.Error())
	case errors.Is(err, kerr.SaslAuthenticationFailed):
		return errors.New("cannot log in: the user name or the password is wrong")
	case errors.Is(err, kerr.UnsupportedSaslMechanism):
		return errors.New("cannot log in: the listener lacks this mechanism; see --sasl-mechanism")
	case errors.Is(err, kerr.IllegalSaslState):
		return errors.New("cannot log in: the listener has no SASL; leave out --sasl-user")
	}
	return nil
}
