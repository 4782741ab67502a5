<?xml version="1.0"?>
<MethodSetup Method="DL::DL">
  <GeneralInfo>
    <Info name="TMVA Release" value="4.2.1 [262657]"/>
    <Info name="ROOT Release" value="6.40/00 [403456]"/>
    <Info name="Creator" value="anonymous"/>
    <Info name="Date" value="Fri Dec 25 14:32:29 2026"/>
    <Info name="Host" value="unknown"/>
    <Info name="Dir" value="."/>
    <Info name="Training events" value="300"/>
    <Info name="TrainingTime" value="1.90238953e-02"/>
    <Info name="AnalysisType" value="Classification"/>
  </GeneralInfo>
  <Options>
    <Option name="V" modified="Yes">False</Option>
    <Option name="VerbosityLevel" modified="No">Default</Option>
    <Option name="VarTransform" modified="No">None</Option>
    <Option name="H" modified="Yes">False</Option>
    <Option name="CreateMVAPdfs" modified="No">False</Option>
    <Option name="IgnoreNegWeightsInTraining" modified="No">False</Option>
    <Option name="InputLayout" modified="No">0|0|0</Option>
    <Option name="BatchLayout" modified="No">0|0|0</Option>
    <Option name="Layout" modified="Yes">DENSE|12|TANH,RESHAPE|4|1|3,RNN|5|3|4|0|1,RESHAPE|FLAT,DENSE|4|TANH,DENSE|0|LINEAR</Option>
    <Option name="ErrorStrategy" modified="No">CROSSENTROPY</Option>
    <Option name="WeightInitialization" modified="No">XAVIER</Option>
    <Option name="RandomSeed" modified="Yes">3</Option>
    <Option name="ValidationSize" modified="No">20%</Option>
    <Option name="Architecture" modified="Yes">CPU</Option>
    <Option name="TrainingStrategy" modified="Yes">LearningRate=1e-2,BatchSize=20,MaxEpochs=4,TestRepetitions=1</Option>
  </Options>
  <Variables NVar="5">
    <Variable VarIndex="0" Expression="x0" Label="x0" Title="x0" Unit="" Internal="x0" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="1" Expression="x1" Label="x1" Title="x1" Unit="" Internal="x1" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="2" Expression="x2" Label="x2" Title="x2" Unit="" Internal="x2" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="3" Expression="x3" Label="x3" Title="x3" Unit="" Internal="x3" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="4" Expression="x4" Label="x4" Title="x4" Unit="" Internal="x4" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
  </Variables>
  <Spectators NSpec="1">
    <Spectator SpecIndex="0" Expression="t0+t1" Label="t0+t1" Title="t0+t1" Unit="" Internal="t0_P_t1" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
  </Spectators>
  <Classes NClass="2">
    <Class Name="Signal" Index="0"/>
    <Class Name="Background" Index="1"/>
  </Classes>
  <Transformations NTransformations="0"/>
  <MVAPdfs/>
  <Weights NetDepth="6" InputDepth="1" InputHeight="1" InputWidth="5" BatchSize="1" BatchDepth="1" BatchHeight="20" BatchWidth="5" LossFunction="C" Initialization="X" Regularization="0" OutputFunction="S" WeightDecay="0.0000000000000000e+00">
    <DenseLayer Width="12" ActivationFunction="3">
      <Weights Rows="12" Columns="5">
        -4.890974462e-01  -8.933465481e-01  -1.654804647e-01  -9.289255142e-01  3.107540607e-01  5.381144881e-01  -1.583939195e-01  -1.569243968e-01  2.818690836e-01  1.127081275e+00  -2.768820822e-01  9.444692731e-01  -8.701359034e-01  7.423752546e-02  1.158220544e-01  4.072462916e-01  -1.071639657e-01  -1.260238588e-01  9.168195128e-01  -3.664007783e-01  -8.440560102e-01  3.707744926e-02  -4.555509686e-01  1.187296212e-02  8.885900974e-01  7.437029481e-01  -8.925986290e-01  4.555422813e-02  2.083168924e-01  2.252583764e-02  -1.180928826e+00  -8.126857132e-02  1.357659996e-01  7.982214093e-01  -1.511824578e-01  -4.590960741e-01  -1.837531328e-01  5.838943645e-02  8.825115114e-02  -7.273643017e-01  -4.831041992e-01  4.443630278e-01  -1.258154511e-01  -6.532663703e-01  3.245709538e-01  -3.448629677e-01  2.569258399e-02  4.612223804e-01  1.491852701e-01  1.097020984e+00  1.085987449e+00  2.146872729e-01  9.423720837e-01  -5.657784939e-01  -1.685915887e-01  1.168218136e+00  -1.434338987e-01  2.275036722e-01  -4.267273005e-03  -4.723194838e-01  
      </Weights>
      <Biases Rows="12" Columns="1">
        1.286796946e-02  -2.257003188e-01  -1.507595927e-01  2.069386840e-01  -1.034336463e-01  -6.976677570e-03  -1.978134513e-01  7.577235252e-02  -1.732204258e-01  2.990187109e-01  6.019191071e-02  2.133774310e-01  
      </Biases>
    </DenseLayer>
    <ReshapeLayer Depth="4" Height="1" Width="3" Flattening="0"/>
    <RNNLayer StateSize="5" InputSize="3" TimeSteps="4" RememberState="0" ReturnSequence="1">
      <InputWeights Rows="5" Columns="3">
        4.048064947e-01  -4.906670451e-01  2.124162614e-01  -9.889573455e-01  -4.284424782e-01  -7.794336975e-02  -1.628767133e+00  5.055651665e-01  -8.923611045e-01  1.414347649e+00  -3.052583337e-01  1.015398622e+00  2.468960434e-01  -6.333015561e-01  -1.667823344e-01  
      </InputWeights>
      <StateWeights Rows="5" Columns="5">
        6.701844931e-02  1.285091758e+00  5.305898786e-01  1.544726014e+00  1.260819793e+00  6.096105576e-01  -1.221226096e+00  9.197361469e-01  -1.021474600e-01  5.617823005e-01  -1.018131495e+00  -1.364877373e-01  -5.496281385e-01  3.551523685e-01  -3.561512828e-01  -1.194859624e+00  -3.151093423e-01  -3.758755624e-01  -8.067486286e-01  -8.835456520e-02  -3.970448673e-01  -7.827793956e-01  8.406538367e-01  -5.903618932e-01  -1.209501997e-01  
      </StateWeights>
      <Biases Rows="5" Columns="1">
        4.263880476e-02  -6.713275611e-02  7.493907958e-02  -2.944070473e-02  1.517325938e-01  
      </Biases>
    </RNNLayer>
    <ReshapeLayer Depth="1" Height="1" Width="20" Flattening="1"/>
    <DenseLayer Width="4" ActivationFunction="3">
      <Weights Rows="4" Columns="20">
        7.308874726e-01  -1.232324075e-02  6.979460716e-01  3.881138265e-01  3.528845608e-01  -3.169146925e-02  4.711336493e-01  -5.559327006e-01  2.049332261e-01  3.510934114e-01  -7.415891886e-01  1.910061836e-01  -2.708420157e-01  -5.440026522e-01  2.990413010e-01  3.053290844e-01  6.086916327e-01  -1.107267216e-01  -5.508259311e-02  4.750870764e-01  2.685131133e-01  1.575923264e-01  -8.989436179e-02  1.748962998e-01  -2.874701321e-01  1.575019956e-01  1.414489895e-01  4.775578678e-01  -2.927172482e-01  1.958811432e-01  -4.325287938e-01  2.220711857e-01  3.642514646e-01  7.019546032e-01  -9.653314948e-02  3.478743732e-01  -2.261758149e-01  1.577909440e-01  2.910269499e-01  -5.735001564e-01  3.566622734e-01  7.066511512e-01  -3.069642484e-01  -1.487969458e-01  -2.962675691e-01  5.731779933e-01  2.739420235e-01  3.816016614e-01  5.558384657e-01  -5.671471357e-01  -2.756896317e-01  6.555889249e-01  3.148334622e-01  7.437872291e-01  -2.923729829e-02  -8.735268116e-01  -2.390965968e-01  1.801893860e-02  -3.566842079e-01  -2.304075956e-01  -1.813604087e-01  1.479888260e-01  1.462420374e-01  1.106689218e-02  4.675817490e-01  7.064114213e-01  1.164905280e-01  7.518486679e-02  -4.225564897e-01  5.811951160e-01  2.669055164e-01  -6.751977205e-01  -1.616389900e-01  2.082546800e-01  1.054095756e-02  -3.047378957e-01  4.780721664e-01  6.166168451e-01  1.206089649e-02  1.555582136e-01  
      </Weights>
      <Biases Rows="4" Columns="1">
        -2.570738457e-02  -1.216970384e-01  -7.893949002e-02  -8.583442867e-02  
      </Biases>
    </DenseLayer>
    <DenseLayer Width="1" ActivationFunction="0">
      <Weights Rows="1" Columns="4">
        -1.127028227e+00  -7.139505446e-02  -1.395686865e+00  -1.090055585e+00  
      </Weights>
      <Biases Rows="1" Columns="1">
        1.341172159e-01  
      </Biases>
    </DenseLayer>
  </Weights>
</MethodSetup>
