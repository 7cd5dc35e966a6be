package main

import (
	"github.com/rogpeppe/go-internal/testscript"

	"github.com/kauri/kauri/broker"
	"github.com/kauri/kauri/internal/security/auth/authtest"
	"github.com/kauri/kauri/vfs"
)

// secure points $B at a broker with TLS, SASL and ACLs. $CA trusts it, and $ADMIN $SECRET log in.
func secure(ts *testscript.TestScript, _ bool, _ []string) {
	authority := authtest.NewAuthority(stageOf(ts).t)
	b, err := broker.Start(broker.Config{DataDir: "/data", FS: vfs.NewMemory(), Listen: "SASL_SSL://127.0.0.1:0", Settings: map[string]string{
		"ssl.keystore.location": authority.Issue("broker"), "authorizer.class.name": "StandardAuthorizer", "super.users": "User:admin",
		"sasl.initial.user": "admin", "sasl.initial.password.file": ts.MkAbs("admin.password"),
	}})
	ts.Check(err)
	ts.Defer(func() { _ = b.Close() })
	ts.Setenv("B", "--brokers="+b.Addr())
	ts.Setenv("CA", "--tls-ca="+authority.File)
	ts.Setenv("ADMIN", "--sasl-user=admin")
	ts.Setenv("SECRET", "--sasl-password-file=admin.password")
}
