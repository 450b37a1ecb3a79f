package main

import (
	"errors"
	"fmt"
	"math"
	"strconv"
)

// budgetFlag is the pflag.Value of --budget, in US dollars. It is zero only if the flag is omitted.
type budgetFlag float64

func (b *budgetFlag) Set(text string) error {
	amount, err := strconv.ParseFloat(text, 64)
	if err != nil || amount <= 0 || math.IsNaN(amount) || math.IsInf(amount, 0) {
		return errors.New("expected US dollars above 0, such as 25 or 0.50") // pflag adds the flag's name and text.
	}
	*b = budgetFlag(amount)
	return nil
}

func (b *budgetFlag) String() string { return fmt.Sprint(float64(*b)) }

func (*budgetFlag) Type() string { return "USD" }
